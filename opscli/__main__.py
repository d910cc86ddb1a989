from opscli.entry import main

main()
