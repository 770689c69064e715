"""From a vocabulary and a format to the files of a tokenizer."""
