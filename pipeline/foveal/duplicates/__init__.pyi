from .detection import find_duplicates as find_duplicates
