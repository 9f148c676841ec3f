from . import html_output as html_output
from .app import main as main
