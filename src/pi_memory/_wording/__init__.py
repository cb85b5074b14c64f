"""The verbs' answers in words, for the command line and for Pi's screen alike."""
