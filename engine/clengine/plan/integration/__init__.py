"""Steps in time of any motion, and the tests of how it has ended. They know no energy."""
