"""The run inspector: a page that reads the journal and changes nothing."""
