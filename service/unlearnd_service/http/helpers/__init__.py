"""Answers costly requests in other processes, whose time and memory are limited.

Parsing and validation hold the interpreter lock, so a thread would stall every other request.
"""
