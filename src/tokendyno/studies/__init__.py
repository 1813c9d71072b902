"""Runs a matrix of servers unattended: each is started, measured and stopped."""
