from unteach.cli.app import main

main()
