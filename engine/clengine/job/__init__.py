"""What a run will do, as plain data: its cohorts, its step counts and its shards.

Nothing here executes a kernel or touches a result, so the runner and the store can both read it.
"""
