"""Checks that Talkwire gives on 64-bit ARM what it gives here, under qemu-user."""
