from ._executable import main

main()
