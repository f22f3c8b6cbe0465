from accumulator.cli import main

main()
