# TableDataProcessor.
