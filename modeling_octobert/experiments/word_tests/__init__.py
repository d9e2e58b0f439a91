"""The standard tests of word learning, on a folder of object photos."""
