from vlmprep.cli.app import main

main()
