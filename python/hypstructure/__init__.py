"""The reference training script for the HypStructure loss, and what it reports."""
