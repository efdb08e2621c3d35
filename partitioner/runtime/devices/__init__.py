"""The live device: its lock, its prepared steps, and the ledger of the bytes that it holds."""
