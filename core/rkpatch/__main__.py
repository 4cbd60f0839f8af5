from rkpatch.cli import main

main()
