// What the service tells the section about backroom's installation.

/** What the section's button would do. */
interface SetupOffer {
  version: string;
  /** Where the program is, or will be put. */
  place: string;
  isInstalled: boolean;
  /** The address of the release's files. Only a git clone knows it. */
  release?: string;
  /** The program that OpenChamber is set to start now, which would be replaced. */
  other?: string;
}

/** The output of `backroom setup --json`. */
interface SetupOutlook {
  agents: string[];
  warnings: string[];
}

interface SetupState {
  offer?: SetupOffer;
  /** OpenChamber is set to start a backroom that runs. */
  isSelected: boolean;
  needsRestart: boolean;
  /** The step of an installation that is under way. */
  progress?: string;
  /** These three say how the last attempt ended. */
  failure?: string;
  outlook?: SetupOutlook;
  wentBack?: boolean;
}
