"""The other libraries, each under every setting that could be its fastest.

Libraries are imported inside the fits because no one environment holds them all.
"""
