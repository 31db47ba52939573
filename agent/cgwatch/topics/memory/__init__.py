"""Was a container killed for memory, or is it short of it?"""
