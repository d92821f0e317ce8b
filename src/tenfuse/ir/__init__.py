"""The three intermediate representations: graph, stages and loops."""
