"""Objectives that are expectations over batches of random data, which parameters hold."""
