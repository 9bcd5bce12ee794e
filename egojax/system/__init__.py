"""Atomic files, locks, buckets, processes, hosts and devices."""
