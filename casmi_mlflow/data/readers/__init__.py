"""Readers of users' files. Each returns what the file says, or an error that names the place and the fix."""
