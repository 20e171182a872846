"""What the requests in force allow at run time. Proxies and wrappers share it."""
