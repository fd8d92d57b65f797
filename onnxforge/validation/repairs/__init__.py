"""The repairs that rules offer, each in the file of the same name as its rule's."""
