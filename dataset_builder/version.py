"""The release's number. It is kept here, since a clone that is not installed has no metadata to ask."""

VERSION = "0.3.0"
