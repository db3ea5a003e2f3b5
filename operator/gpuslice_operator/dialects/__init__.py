"""Reads what a pod asks for, in whichever format. Pure, so that webhook and ledger read a pod alike."""
