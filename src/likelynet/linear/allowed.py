"""What a formula may compute. formulaic evaluates Python, and a model file must never run code."""

import ast

import numpy as np
from formulaic.utils.code import sanitize_variable_names

_MATHS = (
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "expm1",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tanh",
    "minimum",
    "maximum",
)
_TRANSFORMS = ("I", "C", "center", "scale", "poly", "bs", "cr", "cc")
_CONTRASTS = {"Treatment", "Sum", "Helmert", "contr.treatment", "contr.sum", "contr.helmert"}
_CALLABLE = {*_MATHS, *(f"np.{name}" for name in _MATHS), *_TRANSFORMS, *_CONTRASTS, "offset"}
_SIZED = {"poly", "bs", "cr", "cc"}  # their second argument is a number of columns
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.FloorDiv, ast.BitAnd, ast.BitOr)
_LARGEST_SIZE = 100

CONTEXT = {name: getattr(np, name) for name in _MATHS} | {"offset": lambda values: values}


def columns_in(expression: str) -> set[str]:
    """The columns that an expression reads. Anything but columns, arithmetic and named transforms is an error."""
    aliases: dict[str, str] = {}
    try:
        tree = ast.parse(sanitize_variable_names(expression, {}, aliases).strip(), mode="eval")
        return {aliases.get(name, name) for name in _columns(tree.body)}
    except (SyntaxError, RecursionError, PermissionError) as error:
        what = f"{error}" if isinstance(error, PermissionError) else "it"
        raise ValueError(
            f"the formula's term {expression!r} cannot be used, as {what} is not allowed. A formula takes columns "
            f"(in `backticks` if need be), arithmetic, and {', '.join([*_MATHS, *_TRANSFORMS])} and offset."
        ) from None


def _columns(node: ast.expr) -> set[str]:
    match node:
        case ast.Name() | ast.Attribute() if ast.unparse(node) in _CONTRASTS:
            return set()
        case ast.Name(id=name):
            return {name}
        case ast.Constant(value=int() | float() | str() | None):
            return set()
        case ast.UnaryOp(operand=operand):
            return _columns(operand)
        case ast.Compare(left=left, comparators=others):
            return set().union(*map(_columns, [left, *others]))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return set().union(*map(_columns, items))
        case ast.BinOp(left=left, op=operator, right=right) if isinstance(operator, _OPERATORS):
            found = _columns(left) | _columns(right)
            # Repeated text or lists, and towers of constant powers, could fill the memory.
            repeats = any(_is_sequence(side) for side in (left, right))
            if not repeats and (found or not isinstance(operator, ast.Pow)):
                return found
        case ast.Call(func=function, args=arguments, keywords=keywords) if ast.unparse(function) in _CALLABLE:
            sizes = [
                *arguments[1:],
                *(keyword.value for keyword in keywords if keyword.arg in ("df", "degree")),
            ]
            modest = ast.unparse(function) not in _SIZED or all(map(_is_modest, sizes))
            if modest and all(keyword.arg and keyword.arg[0] != "_" for keyword in keywords):
                found = set().union(*map(_columns, [*arguments, *(keyword.value for keyword in keywords)]))
                if found or ast.unparse(function) not in _TRANSFORMS:
                    return found
    raise PermissionError(ast.unparse(node))


def _is_sequence(node: ast.expr) -> bool:
    return isinstance(node, ast.List | ast.Tuple) or isinstance(getattr(node, "value", None), str)


def _is_modest(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value <= _LARGEST_SIZE
