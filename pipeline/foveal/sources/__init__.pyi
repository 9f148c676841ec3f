from . import file_list_parser as file_list_parser
from . import shot_lists as shot_lists
