"""The contenders. Each module gives the forms in which one library can run a problem, and imports
that library only when asked, so that any may be missing.
"""
