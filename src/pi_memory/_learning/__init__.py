"""Learning: facts from compactions and finished sessions, and the consolidation of what is stored."""
