"""The embedding job: plan the blocks, then fill those that are missing."""
