from um2l_cvx.cli import main

main()
