from widemargin.cli import console

console()
