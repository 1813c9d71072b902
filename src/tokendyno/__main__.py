from tokendyno.cli import main

main()
