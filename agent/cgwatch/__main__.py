from cgwatch.cli.main import main

raise SystemExit(main())
