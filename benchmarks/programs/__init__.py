"""The functions that are measured in a separate process. Some run in a peer's environment, which lacks molclustdb."""
