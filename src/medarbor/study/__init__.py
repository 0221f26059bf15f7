"""Which questions are asked, each of a patient at an index time, and what their answers are.

| module | job |
|---|---|
| `language`, `definition`, `files` | Events as text, the `Study` that is made of them, and study files |
| `times`, `survey` | One shard's stays and deaths, and the few facts about the whole data |
| `outline` | Which rows need not be read for a study of stays alone |
| `occurrences`, `code_lists`, `results` | The rows of a shard that an event stands for |
| `index_times`, `label_tables` | When each patient is asked |
| `conditions`, `follow_up`, `outcomes` | Who is asked then, for how long they were followed, and what came |
| `questions`, `attrition` | `Asking` puts those to one shard, and adds up the attrition |
"""
