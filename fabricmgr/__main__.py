from fabricmgr.cli.main import main

raise SystemExit(main())
