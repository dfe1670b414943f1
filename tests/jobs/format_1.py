"""Jobs as format 1 stores them. Add to these, but never change them."""

MEETING = {
    "job.json": '{"format":1,"kind":"transcription","created_at":1700000000.5,"model":"asr",'
    '"name":"meeting.mp3","result_options":{"response_format":"srt"},"input_bytes":9}',
    "result/outcome.json": '{"status":"completed","finished_at":1700000060.5,"duration":4.0,'
    '"speakers":["A","B"],"warnings":[{"code":"damaged_audio","message":"It is cut short."}]}',
    "result/transcript.json": '{"passages":['
    '{"text":"Good morning.","start":0.5,"end":1.5,"speaker":"A","language":"en",'
    '"words":[["Good",0.5,0.9,[2205]],[" morning.",0.9,1.5,[2446,13]]],'
    '"scores":[0.0,-0.25,1.5,0.01],"logprobs":[["Good",[71,111,111,100],-0.5]]},'
    '{"text":" Hallo.","start":3.0,"end":3.5,"speaker":"B","language":"de",'
    '"words":[[" Hallo.",3.0,3.5,[]]],"scores":[0.0,-0.5,1.0,0.0],"tokens":[7]}],'
    '"languages":["en","de"],"with_logprobs":true}',
    "names.json": '{"speakers":{"A":"Ada"}}',
}
TWO_MODELS = MEETING | {
    "result/transcript.json": '{"passages":['
    '{"text":"Hi, Al.","start":0.0,"end":1.0,"language":"en",'
    '"words":[["Hi,",0.0,0.5,[]],[" Al.",0.5,1.0,[]]],"scores":[0.0,0.0,0.0,0.0],'
    '"probabilities":[0.5,0.0]},'
    '{"text":" 你好","start":1.0,"end":4.0,"language":"zh",'
    '"words":[[" 你好",1.0,4.0,[]]],"scores":[0.0,-0.5,1.0,0.0],"model":"备用"}]}',
}
SPEECH = {
    "job.json": '{"format":1,"kind":"speech","created_at":1700000001.5,"model":"voice",'
    '"name":"Hello.","result_options":{"response_format":"pcm"},"fingerprint":"00ff"}',
    "result/outcome.json": '{"status":"completed","finished_at":1700000002.0,"duration":0.5}',
    "result/speech": "sound!",
}
TIMED_SPEECH = SPEECH | {
    "result/outcome.json": '{"status":"completed","finished_at":1700000002.0,"duration":3.0,'
    '"has_words":true}',
    "result/words.json": '{"passages":[[["Title",2,0.0,0.5,"Title"]],'
    '[["Good",8,1.5,2.0," Good"],["morning",14,2.0,2.75," morning."]]],"estimated":true}',
}
FAILED = {
    "job.json": MEETING["job.json"],
    "result/outcome.json": '{"status":"failed","finished_at":1700000060.5,"progress":0.25,'
    '"error":{"code":"task_failed","message":"It broke."}}',
}
QUEUED = {
    "job.json": MEETING["job.json"],
    "request.json": '{"fields":{"model":"whisper-1","response_format":"srt"}}',
    "input": "recording",
}
RELEASED = {  # As commit 5fb7cda wrote it, with whisper-tiny.
    "job.json": '{"format":1,"kind":"transcription","created_at":1798942297.6498785,"model":"asr",'
    '"name":"speech.wav","result_options":{"response_format":"json"},"input_bytes":159190,'
    '"fingerprint":"e22f419c5c26195a69e5ff34bd473491bc4b8aae90cabd60daa9f014f45a449d"}',
    "result/outcome.json": '{"status":"completed","finished_at":1798942298.7911856,'
    '"duration":4.97225}',
    "result/transcript.json": '{"passages":[{"text":"We walked to the window in the morning. '
    'Then it rained.","start":0.0,"end":4.972,"language":"en","words":[["We",0.0,0.28,[492]],'
    '[" walked",0.28,0.6,[7628]],[" to",0.6,0.86,[281]],[" the",0.86,0.96,[264]],'
    '[" window",0.96,1.22,[4910]],[" in",1.22,1.5,[294]],[" the",1.5,1.58,[264]],'
    '[" morning.",1.58,1.928,[2446,13]],[" Then",4.14,4.28,[1396]],[" it",4.28,4.52,[309]],'
    '[" rained.",4.52,4.86,[47533,13]]],'
    '"scores":[0.0,-0.0647382949079786,0.9491525423728814,0.014704863540828228]}]}',
    "fetched": "",
}
