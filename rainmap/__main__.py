from rainmap.cli.app import main

main()
