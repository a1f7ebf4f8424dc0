from foldfit.cli import main

main()
