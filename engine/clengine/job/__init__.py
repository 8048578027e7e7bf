"""What a run will do, as plain data: its cohorts, its step counts, and what it will record.

Nothing here executes a kernel or opens a file.
"""
