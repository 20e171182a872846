"""Keeps requests in force at run time: two proxies, and adapters in process."""
