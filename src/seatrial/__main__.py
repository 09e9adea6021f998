from seatrial.cli.app import main

main()
