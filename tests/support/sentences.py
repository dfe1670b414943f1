"""Sentences to be synthesised and transcribed again. A model wrote them."""

VARIED = """\
The kitchen window looks out over a small garden.
Could you tell me where the nearest station is?
She paid $45 for the tickets and kept the receipt.
Our meeting has moved to March 3, 2027.
Please don't leave the door open when you go.
It rained all night, but the morning was clear and cold.
Dr. Brown will see you in about 20 minutes.
What a wonderful surprise this is!
The bridge was built in 1932 and is still in use.
Nearly 75% of the students passed the test.
He whispered something, then walked quickly away.
Why would anyone paint a bicycle green?
The recipe calls for butter, sugar, eggs and a little salt.
There are 365 days in an ordinary year.
My brother works at a hospital near the coast.
Turn left at the second corner and keep going.
The package weighs 12 pounds and should arrive on Friday.
Nobody expected the old engine to start again.
If you need help, just ask at the front desk.
The children built a castle out of wet sand.
This is the 3rd time that the alarm has gone off.
A sudden noise woke the dog, and it began to bark.
We should leave early to avoid the traffic.
The library closes at noon on public holidays.
Thank you for calling; how can I help you today?
Scientists have found water beneath the frozen surface.
Her flight was delayed by more than two hours.
I'm sorry, but that table is already reserved.
The population of the town is about 8,000 people.
Mr. Green planted apple trees along the road.
Have you ever seen the mountains in winter?
The company announced record profits last quarter.
Keep the medicine in a cool, dry place.
After dinner they played cards until midnight.
The train from London arrives at platform 9.
Learning a language takes patience and daily practice.
Be careful, the floor is still wet!
The judge listened closely to both sides of the argument.
A yellow bird landed on the fence and started to sing.
Your order number is ready, and we will send it by email.
The temperature will fall sharply after sunset.
They couldn't agree on a name for the baby.
Chapter 7 explains how the machine was invented.
Would you rather have coffee or tea?
The museum has a large collection of ancient coins.
Everyone laughed when the magician dropped his hat.
Remember to save your work before you shut down the computer.
The river is too wide and too fast to swim across.
I have lived in this city for 15 years.
Although the journey was long and the weather was terrible, they arrived in good spirits.
""".splitlines()

QUESTIONS = """\
How do I bake a loaf of bread at home?
Why is the sky blue during the day?
What should I see on a first visit to Rome?
How does a bicycle stay upright?
Can you explain how bees make honey?
What is the best way to learn a new language?
Tell me about the history of the piano.
How should I look after a young apple tree?
Why do we have four seasons in a year?
What do I need for a weekend in the mountains?
Describe how a letter gets from one country to another.
How can I sleep better at night?""".splitlines()
