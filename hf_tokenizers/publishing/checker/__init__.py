"""The process in which a repo is verified: it is given a job file and a result file.

It sees what a user without this package sees, so it runs from a copy under another name. Outside
this folder it imports only what limits the cost of a stock template.
It also runs on Python 3.10 and transformers 4, and on the code of earlier releases.
"""
