"""The process in which a repo is verified: `python -m checker JOB_FILE RESULT_FILE`.

It sees what a user without this package sees, so it imports nothing of ours outside this folder.
It also runs on Python 3.10 and transformers 4, and on the code of earlier releases.
"""
