from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser as Parser
from formulaic.parser.algos.tokenize import tokenize

__all__ = ["FormulaicError", "Parser", "tokenize"]
