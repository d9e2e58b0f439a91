"""The few-shot experiment: both ways to learn words, scored on new and on old words."""
