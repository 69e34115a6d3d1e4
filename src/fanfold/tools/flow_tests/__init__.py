"""`fanfold test`: finds the tests of flows, runs each offline, and says what differed."""
