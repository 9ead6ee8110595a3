"""The whole circle from an array: the pair network runs on several pairs, and `fusion` combines their outputs."""
