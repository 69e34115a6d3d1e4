"""What helps to write a flow: checking, explaining, trying and testing it. Each is imported only when it is used."""
